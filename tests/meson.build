criterion = dependency('criterion')

# Only for the tests that change locale: with LOCPATH set, glibc leaks in each newlocale, which json-c calls.
locale_env = {'LOCPATH': meson.project_build_root() / 'locale'}

foreach folder : ['sim', 'support', 'simulator', 'probe', 'unit', 'kernels', 'api', 'releases', 'model', 'tools']
  subdir(folder)
endforeach
