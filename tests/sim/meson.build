sim_libraries = []
sim_dep = declare_dependency(
  link_with: static_library('sim_load', 'load.c'),
  include_directories: include_directories('..'),
  dependencies: system_deps)
