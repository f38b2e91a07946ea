model_library = static_library('nvfp4-model', 'unavailable.c',
  include_directories: include_directories('..'),
  dependencies: internal_dep)
model_dep = declare_dependency(link_with: model_library, include_directories: include_directories('..'))
