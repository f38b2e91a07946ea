# The Python loader reads the same file, so that the two accept and refuse the same checkpoints.
vocabulary = custom_target('nv4_vocabulary_files',
  output: 'nv4_vocabulary_files.c',
  command: [embed, '@OUTPUT@', 'nv4_vocabulary_files', '_loader', files('../../python/nvfp4/_loader/vocabulary.json')])

model_library = static_library('nvfp4-model',
  'config.c', 'dense.c', 'derive.c', 'deriver.c', 'experts.c', 'files.c', 'findings.c', 'json_file.c', 'layers.c',
  'model.c', 'names.c', 'shard.c', 'tensors.c', 'vocabulary.c', vocabulary,
  dependencies: cli_dep)
model_dep = declare_dependency(link_with: model_library, dependencies: cli_dep)
