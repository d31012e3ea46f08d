site_name: xuncert
site_description: Calibrate, verify and map the uncertainty of gridded forecasts
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            members_order: source
nav:
  - Start:
      - Quick start: index.md
      - Installing: install.md
      - Moving from GeoPrior: geoprior.md
  - Read your data:
      - Your data: data.md
      - Tables: tables.md
      - Observations: observations.md
      - Missing values, units and events: values.md
      - Cloud storage and URLs: cloud.md
  - Calibrate:
      - Calibrating: calibrating.md
      - Choosing a method: methods.md
      - Running every day: daily.md
  - Verify:
      - Reading the scores: scores.md
      - Plots and the report: plots.md
  - Map the risk:
      - Probabilities and hotspots: probabilities.md
      - Terciles: categories.md
      - Totals and scenarios: totals.md
      - QGIS: qgis.md
  - Work without a forecast:
      - Forecasting a series: series.md
      - Maps from samples: monte-carlo.md
      - Errors of maps: map-errors.md
  - Run jobs:
      - The command line: commands.md
      - The catalog: catalog.md
      - Clusters: clusters.md
  - Look up:
      - API: api.md
      - Docstrings: reference.md
      - Performance: performance.md
