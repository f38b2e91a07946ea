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

# Only tests and examples include cuda.h.
cuda_headers = dependency('', required: false)
if get_option('tests') or get_option('examples')
  cuda_folders = get_option('toolkit_include') != '' ? [get_option('toolkit_include')] : ['/usr/local/cuda/include', '/usr/include']
  foreach folder : cuda_folders
    if not cuda_headers.found() and import('fs').is_file(folder / 'cuda.h')
      cuda_headers = declare_dependency(compile_args: folder == '/usr/include' ? [] : ['-isystem', folder])
    endif
  endforeach
endif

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
