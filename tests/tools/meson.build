test('search',
  executable('search_test', 'search_test.c', 'plant.c',
    link_args: '-Wl,--wrap=nv4_family_at', dependencies: [criterion, support_dep]),
  depends: sim_libraries, suite: 'tools', timeout: 240)

if not get_option('tools')
  test('tools', find_program('sh'), args: ['-c', 'echo "needs the tools"; exit 77'], suite: 'tools')
  subdir_done()
endif

# The tools' own objects, with the simulator loaded first, and a stand-in for cuBLASLt.
simulated_tools = []
foreach name, tool : {'tune': tune_tool, 'bench': bench_tool, 'fit': fit_tool}
  simulated_tools += executable('simulated-' + name, 'cublaslt.c', 'planted.c', 'plant.c',
    link_args: '-Wl,--wrap=dlopen', export_dynamic: true,
    objects: tool.extract_all_objects(recursive: false),
    dependencies: [cli_dep, model_dep, sim_dep])
endforeach

foreach name : ['input', 'tools']
  test(name,
    executable(name + '_test', name + '_test.c', 'command.c', dependencies: [criterion, support_dep, json_dep]),
    depends: [sim_libraries, simulated_tools], suite: 'tools', timeout: 240)
endforeach

test('worker', executable('worker_test', 'worker_test.c', dependencies: [criterion, cli_dep]), suite: 'tools')
