site_name: costmodel
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false  # so that the pages need no network
hooks: [docs/hooks.py]
exclude_docs: "*.py"
validation:
  links: {anchors: warn, absolute_links: warn, unrecognized_links: warn}
  nav: {omitted_files: warn}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
            docstring_options: {warn_missing_types: false}
nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - How to:
      - cuTile: cutile.md
      - Triton: triton.md
      - PyTorch: pytorch.md
      - Ship configs with a library: pretune.md
      - Make a serving table: serving-tables.md
      - Kernel Tuner: kernel-tuner.md
      - Research: research.md
  - Topics:
      - Tuning in an application: autotune.md
      - Spaces: spaces.md
      - First use: first-use.md
      - Checks and timing: checks.md
      - Training: training.md
      - Compilers: compilers.md
      - Importing: importing.md
      - Collecting: clusters.md
      - cuTile on the CPU: cpu.md
      - GPUs: gpu.md
      - Store: store.md
  - Reference: api.md
  - Glossary: glossary.md
  - Figures: figures.md
  - Architecture: architecture.md
