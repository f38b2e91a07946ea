foreach name : ['locale', 'problem', 'template', 'variant']
  test(name, executable(name + '_test', name + '_test.c', dependencies: [criterion, internal_dep]),
    env: locale_env, suite: 'unit')
endforeach

foreach name : ['format', 'harness', 'reference']
  test(name, executable(name + '_test', name + '_test.c', dependencies: [criterion, support_dep]),
    suite: 'unit', depends: sim_libraries)
endforeach
subdir('runtime')

test('workload', executable('workload_test', 'workload_test.c', dependencies: [criterion, support_dep]),
  suite: 'unit', depends: sim_libraries, timeout: 180)
