criterion = dependency('criterion')

foreach folder : ['sim', 'support', 'simulator', 'probe', 'unit', 'kernels', 'api', 'model', 'tools']
  subdir(folder)
endforeach
