runtime_deps = [criterion, support_dep]
runtime_fixture = static_library('runtime_fixture', 'fixture.c', dependencies: runtime_deps)
toy_family = {'sources': ['toy.c'], 'link_args': ['-Wl,--wrap=nv4_family_at,--wrap=nv4_template_render']}

runtime_tests = {
  'cache': {},
  'cache_faults': {'link_args': ['-Wl,--wrap=write']},
  'compile': {},
  'cuda': {
    'sources': ['cuda_reference.c'],
    'c_args': cuda_headers.found() ? ['-DHAVE_CUDA_HEADERS'] : [],
    'dependencies': [cuda_headers],
  },
  'jit': toy_family,
  'launch': toy_family,
  'shipped': {},
}
if get_option('tools')
  runtime_tests += {
    'cache_commands': {'sources': cache_command_sources, 'dependencies': [cli_dep]},
  }
endif

foreach name, extra : runtime_tests
  test(name,
    executable(name + '_test', name + '_test.c', extra.get('sources', []),
      c_args: extra.get('c_args', []),
      link_args: extra.get('link_args', []),
      link_with: runtime_fixture,
      dependencies: runtime_deps + extra.get('dependencies', [])),
    env: locale_env + {
      'NVFP4_FORMAT_SAMPLES': meson.current_source_dir() / 'samples',
      'NVFP4_SIM_DIR': meson.project_build_root() / 'tests/sim',
    },
    depends: sim_libraries,
    suite: 'unit')
endforeach
