site_name: accel-sdk
site_dir: build/site
strict: true
use_directory_urls: false # so that the pages also open from a folder, though without search
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /source/
hooks: [tools/docs_site.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
extra_css: [site.css]

markdown_extensions: [pymdownx.highlight, pymdownx.superfences, toc: {permalink: true}]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: index.md
  - Tutorials:
      - tutorials/first-kernel.md
      - tutorials/first-unit.md
      - tutorials/first-backend.md
  - Guides:
      - guides/coming-from.md
      - guides/kernels.md
      - guides/gradients.md
      - guides/units.md
      - guides/workflows.md
      - guides/checking.md
      - guides/training.md
      - guides/saving.md
      - guides/processes.md
      - guides/interop.md
      - guides/hand-written.md
      - guides/gpu.md
  - Reference:
      - reference/installing.md
      - reference/language.md
      - reference/units.md
      - reference/veles.md
      - reference/runtime.md
      - reference/backends.md
      - reference/conformance.md
      - reference/performance.md
      - reference/measurements.md
      - reference/limits.md
  - API:
      - api/accel_sdk.md
      - api/accel_sdk.lang.md
      - api/accel_sdk.workflow.md
      - api/accel_conformance.md
      - api/accel_sdk.protocols.md
      - api/accel_sdk.codegen.md
      - api/accel_sdk.ir.md
      - api/accel_opencl.md
      - api/accel_cuda.md
  - Changing the SDK:
      - contributing.md
      - internals/architecture.md
      - internals/schedules.md
      - internals/fuzzing.md
