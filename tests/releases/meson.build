# Each folder holds one release's header and examples, as they were released. Never edit them: built against
# their own header, they must keep working on today's library.
foreach release : ['0.1.0']
  programs = []
  foreach name : get_variable('example_programs', []).length() > 0 ? ['gemv', 'moe_graph'] : []
    programs += executable(name + '-' + release, release / name + '.c',
      include_directories: release,
      link_with: nvfp4_library,
      dependencies: [cuda_driver, system_deps])
  endforeach
  test('release-' + release, find_program('../api/examples_test.sh'),
    args: [sim_libraries, programs], depends: sim_libraries, suite: 'api')
endforeach
