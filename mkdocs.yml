site_name: textcnn
site_description: A text classifier that trains in seconds on a CPU.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

nav:
  - Start: index.md
  - install.md
  - 한국어 빠른 시작: korean.md
  - Guides:
      - training.md
      - files.md
      - evaluation.md
      - few-labels.md
      - scores.md
      - explanations.md
      - corpus.md
      - python.md
      - fasttext.md
  - Deployment:
      - server.md
      - onnx.md
      - spark.md
      - pytorch.md
  - How it works:
      - model.md
      - walkthrough.md
      - vectors.md
      - paper.md
      - speed.md
  - Reference:
      - api.md
      - model-file.md
      - benchmarks.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false}
            heading_level: 2
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
