criterion = dependency('criterion')

foreach folder : ['sim', 'support', 'probe', 'unit', 'kernels', 'api', 'model', 'tools']
  subdir(folder)
endforeach
