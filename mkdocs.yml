site_name: jaxrl
site_description: Reinforcement learning as pure JAX functions, compiled whole
strict: true
validation: { omitted_files: warn, unrecognized_links: warn, anchors: warn }
exclude_docs: /tools/
not_in_nav: /examples/
hooks: [docs/tools/hooks.py]
extra_css: [site.css]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search: { separator: '[\s\-_.,:=()]+' }
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/tools/fields.py]
            docstring_style: null
            heading_level: 3
            members_order: source
            filters: ["!^_"]
            show_bases: false
            show_root_heading: true
            show_source: false
            show_labels: false
            merge_init_into_class: true

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/first.md
      - tutorials/method.md
  - Guides:
      - guides/training.md
      - guides/environments.md
      - guides/networks.md
      - guides/stages.md
      - guides/own_code.md
      - guides/sweeps.md
      - guides/tuning.md
      - guides/comparing.md
      - guides/trained.md
      - guides/robots.md
      - guides/not_learning.md
      - Coming from another library: guides/coming_from.md
  - Algorithms:
      - algorithms/actor_critic.md
      - algorithms/off_policy.md
      - algorithms/curiosity.md
      - algorithms/more.md
  - Studies:
      - studies/rf.md
      - studies/microgrid.md
      - studies/microgrid_model.md
      - studies/maze.md
      - studies/mario.md
  - Reference:
      - reference/agent.md
      - reference/stages.md
      - reference/networks.md
      - reference/environments.md
      - reference/mathematics.md
      - Settings: reference/settings.md
      - Metrics: reference/metrics.md
      - Commands: reference/commands.md
      - files.md
  - The project:
      - benchmarks.md
      - performance.md
      - architecture.md
      - changelog.md
