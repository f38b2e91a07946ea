if get_option('tools')
  test('model', executable('model_test', 'checkpoint.c', 'derive_test.c', 'engines_test.c', 'files_test.c',
    include_directories: include_directories('..'),
    dependencies: [criterion, model_dep, support_dep]), suite: 'model')
else
  test('model', find_program('sh'), args: ['-c', 'echo "needs the tools"; exit 77'], suite: 'model')
endif
