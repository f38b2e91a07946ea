test('simulator',
  executable('simulator_test',
    'blackwell_test.c', 'driver_test.c', 'faults_test.c', 'instructions_test.c', 'planted_test.c', 'snippet.c',
    dependencies: [criterion, support_dep]),
  suite: 'simulator', depends: sim_libraries)

test('calibration', executable('calibration', 'calibration.c', dependencies: support_dep),
  suite: 'simulator', timeout: 300, depends: sim_libraries)
