subdir('cache')
subdir('model')

cli_library = static_library('nvfp4-cli',
  'cli/flags.c', 'cli/options.c', 'cli/output.c', 'cli/problems.c', 'cli/shapes.c', 'cli/suites.c', 'cli/sweep.c',
  'cli/worker.c',
  dependencies: internal_dep)

tune_tool = executable('nvfp4-tune',
  'tuner/emit.c', 'tuner/fill.c', 'tuner/ledger.c', 'tuner/main.c', 'tuner/rows.c', 'tuner/self_test.c',
  cache_command_sources,
  link_with: cli_library,
  dependencies: [internal_dep, model_dep],
  install: true)

bench_tool = executable('nvfp4-bench',
  'bench/main.c', 'bench/measure.c', 'bench/overheads.c', 'bench/peak.c', 'bench/public_call.c', 'bench/results.c',
  link_with: cli_library,
  dependencies: internal_dep,
  install: true)

# For maintainers, so not installed.
fit_tool = executable('nvfp4-fit', 'fit/main.c', 'fit/trials.c', dependencies: internal_dep)
