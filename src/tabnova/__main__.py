"""The entry point of `python -m tabnova`."""

from tabnova.cli import main

if __name__ == "__main__":
    main()
