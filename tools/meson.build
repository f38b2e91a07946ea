json_c = dependency('json-c', version: '>=0.15', required: false, include_type: 'system')
assert(json_c.found(),
  'the tools need json-c: libjson-c-dev on Debian and Ubuntu, or json-c-devel on Fedora. -Dtools=false leaves them out')
# Linked in where possible, so that a tool can be copied to another machine.
json_c_archive = cc.find_library('json-c', static: true, required: false)
json_dep = declare_dependency(
  dependencies: json_c_archive.found() ? [json_c.partial_dependency(compile_args: true), json_c_archive] : json_c)

cli_library = static_library('nvfp4-cli',
  'cli/flags.c', 'cli/options.c', 'cli/output.c', 'cli/problems.c', 'cli/shapes.c', 'cli/suites.c', 'cli/sweep.c',
  'cli/text_file.c', 'cli/worker.c',
  dependencies: [internal_dep, json_dep])
cli_dep = declare_dependency(link_with: cli_library, include_directories: '.', dependencies: [internal_dep, json_dep])

subdir('cache')
subdir('model')

tune_tool = executable('nvfp4-tune',
  'tuner/edges.c', 'tuner/emit.c', 'tuner/fill.c', 'tuner/ledger.c', 'tuner/main.c', 'tuner/peer.c', 'tuner/rows.c',
  'tuner/self_test.c',
  cache_command_sources,
  dependencies: [cli_dep, model_dep],
  install: true)

bench_tool = executable('nvfp4-bench',
  'bench/chain.c', 'bench/links.c', 'bench/main.c', 'bench/measure.c', 'bench/overheads.c', 'bench/peak.c',
  'bench/public_call.c', 'bench/results.c',
  dependencies: cli_dep,
  install: true)

# For maintainers, so not installed.
fit_tool = executable('nvfp4-fit', 'fit/main.c', 'fit/trials.c', dependencies: cli_dep)
survey_tool = executable('nvfp4-survey',
  'bench/links.c', 'bench/public_call.c', 'fit/decode_steps.c', 'fit/draw.c', 'fit/picks.c', 'fit/survey.c',
  dependencies: cli_dep)
