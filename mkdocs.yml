# Built by Zensical, the successor of Material for MkDocs: run `make docs`.
site_name: tabnova
site_description: Classification and regression on tables that contain text
strict: true

# `make docs` copies the pages here with their repository paths, so that the same relative links work in both.
docs_dir: build/docs
# Links name HTML files, so the site can be opened without a server.
use_directory_urls: false

nav:
  - Overview: README.md
  - Quick start: docs/tutorial.md
  - Guides:
      - docs/python.md
      - docs/command-line.md
      - docs/tables.md
      - docs/explaining.md
      - docs/serving.md
      - docs/pretraining.md
      - Migrating from tabstar: docs/authors-package.md
  - Reference:
      - docs/api.md
      - docs/model-file.md
      - src/tabnova/base/README.md
      - examples/README.md
      - CHANGELOG.md
  - Results:
      - docs/benchmarks.md
      - Accuracy by table: benchmarks/report.md
      - docs/performance.md
  - Development:
      - CONTRIBUTING.md
      - docs/architecture.md

validation:
  links:
    not_found: warn
    anchors: warn

theme:
  font: false
  features:
    - content.code.copy
    - navigation.sections

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
