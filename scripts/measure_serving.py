"""Measure the latency and memory of `tabnova serve` over many single-row requests, each with an unseen text."""

import argparse
import json
import time

import numpy as np
import pandas as pd
import psutil

from tabnova.benchmark.speed.timing import post_prediction_request, run_server

REPORT_LINE_COUNT = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the model file to serve")
    parser.add_argument("table", help="a CSV file of rows to send")
    parser.add_argument("column", help="the text column to which a random word is appended")
    parser.add_argument("--requests", type=int, default=20_000, help="the number of requests (default: %(default)s)")
    arguments = parser.parse_args()

    records = json.loads(pd.read_csv(arguments.table).to_json(orient="records"))
    rng = np.random.default_rng(0)
    report_interval = max(arguments.requests // REPORT_LINE_COUNT, 1)
    with run_server(arguments.model) as (port, server_pid):
        latencies = []
        print("requests  median ms  resident MB")
        for request_number in range(1, arguments.requests + 1):
            record = dict(records[request_number % len(records)])
            random_word = rng.bytes(rng.integers(2, 9)).hex()
            record[arguments.column] = f"{record[arguments.column]} {random_word}"
            start_time = time.perf_counter()
            post_prediction_request(port, json.dumps([record]))
            latencies.append(time.perf_counter() - start_time)
            if request_number % report_interval == 0:
                resident_megabytes = psutil.Process(server_pid).memory_info().rss / 1e6
                print(f"{request_number:8}  {1000 * np.median(latencies):9.1f}  {resident_megabytes:11.0f}", flush=True)
                latencies.clear()


if __name__ == "__main__":
    main()
