json_c = dependency('json-c', version: '>=0.15', required: false, include_type: 'system')
model_sources = files('unavailable.c')
model_deps = []
if json_c.found()
  model_sources = files('config.c', 'derive.c', 'findings.c', 'json_file.c', 'layers.c', 'model.c', 'shard.c',
    'tensors.c')
  # Linked in where possible, so that the tool can be copied to another machine.
  json_c_archive = cc.find_library('json-c', static: true, required: false)
  model_deps = json_c_archive.found() ? [json_c.partial_dependency(compile_args: true), json_c_archive] : [json_c]
else
  warning('json-c was not found, so nvfp4-tune is built without --model')
endif

model_library = static_library('nvfp4-model', model_sources,
  include_directories: include_directories('..'),
  dependencies: [internal_dep, model_deps])
model_dep = declare_dependency(link_with: model_library, include_directories: include_directories('..'))
