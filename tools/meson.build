subdir('cache')
subdir('model')
