project('libnvfp4', 'c',
  version: '0.1.0',
  meson_version: '>=0.61',
  default_options: ['c_std=c11', 'warning_level=3', 'buildtype=debugoptimized', 'default_library=both'])

cc = meson.get_compiler('c')
# Contraction would make the host quantiser and the references differ between machines.
add_project_arguments('-D_GNU_SOURCE', '-ffp-contract=off', '-Wshadow', '-Wmissing-prototypes', language: 'c')

public_include = include_directories('include')
internal_include = include_directories('include', 'src')
system_deps = [dependency('threads'), cc.find_library('dl', required: false), cc.find_library('m', required: false)]

subdir('templates')
subdir('cache')
subdir('tools/embed')
subdir('src')
if get_option('tools')
  subdir('tools')
endif
if get_option('examples')
  subdir('examples')
endif
if get_option('tests')
  subdir('tests')
endif
