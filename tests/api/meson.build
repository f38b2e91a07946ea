fixture_dep = declare_dependency(
  link_with: static_library('api-fixture', 'fixture.c', dependencies: support_dep),
  dependencies: support_dep)

heap_functions = ['malloc', 'calloc', 'realloc', 'strdup', 'free']
toy_functions = ['nv4_family_at', 'nv4_template_render']

# Each test's further sources, and the functions that it wraps.
foreach name, extra : {
  'choosing': [['toys.c'], toy_functions + ['dlopen']],
  'devices': [[], []],
  'faults': [['heap.c'], heap_functions],
  'green': [['green.c'], []],
  'named': [[], []],
  'run': [[], []],
  'scaling': [['heap.c', 'toys.c'], heap_functions + toy_functions + ['strcmp', 'memcmp']],
  'structs': [[], []],
}
  wraps = []
  foreach function : extra[1]
    wraps += '-Wl,--wrap=' + function
  endforeach
  program = executable(name + '_test', name + '_test.c', extra[0],
    c_args: '-DPROJECT_VERSION="@0@"'.format(meson.project_version()),
    link_args: wraps,
    dependencies: [criterion, cuda_headers, fixture_dep])
  test('api-' + name, program, depends: sim_libraries, suite: 'api', timeout: 180)
endforeach

test('api-threads', executable('threads', 'threads.c', dependencies: fixture_dep),
  depends: sim_libraries, suite: ['api', 'threads'], timeout: 180)
test('api-soak', executable('soak', 'soak.c', dependencies: fixture_dep),
  args: '400', depends: sim_libraries, suite: 'api', timeout: 180)
test('examples', find_program('examples_test.sh'),
  args: [sim_libraries, get_variable('example_programs', [])], depends: sim_libraries, suite: 'api')
