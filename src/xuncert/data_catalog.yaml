# Data sets and jobs for `xuncert run JOB`. Copy this file beside your data and add your own:
# every option of a command is a key here, and paths start from this file's folder.

datasets:
  synthetic_subsidence:
    example: demo
    description: SYNTHETIC yearly land subsidence, generated on a 250 m grid in UTM zone 49N
    units: mm
    licence: Apache-2.0

  tropical_sst:
    example: sst
    description: A persistence forecast of OSTIA monthly sea surface temperature, 5°S to 5°N
    units: K
    licence: Open Government Licence
    credit: Met Office, British Crown copyright; from the package iris-sample-data

  # my_hindcast:
  #   path: hindcast.nc
  #   observed: observations.nc
  #   variable: t2m

jobs:
  demo:
    description: Calibrate a synthetic subsidence hindcast, and map the chance of over 30 mm
    command: calibrate
    forecast: synthetic_subsidence
    threshold: 30

  sst:
    description: Calibrate a baseline forecast of real sea temperatures (needs the extra `examples`)
    command: calibrate
    forecast: tropical_sst
    threshold: 301.15
