model_library = static_library('nvfp4-model',
  'config.c', 'derive.c', 'findings.c', 'json_file.c', 'layers.c', 'model.c', 'shard.c', 'tensors.c',
  dependencies: cli_dep)
model_dep = declare_dependency(link_with: model_library, dependencies: cli_dep)
