install_headers('../../include/nvfp4.h')

import('pkgconfig').generate(nvfp4_library,
  name: 'nvfp4',
  description: 'NVFP4 matrix products on NVIDIA GPUs')

# Paths are relative to the package file, so that an installed tree can be moved.
cmake_dir = get_option('libdir') / 'cmake' / 'nvfp4'
include_dir = get_option('prefix') / get_option('includedir')
if not import('fs').is_absolute(cmake_dir) and not import('fs').is_absolute(get_option('includedir'))
  include_dir = '${CMAKE_CURRENT_LIST_DIR}'
  foreach part : cmake_dir.split('/')
    include_dir = include_dir / '..'
  endforeach
  include_dir = include_dir / get_option('includedir')
endif
foreach name : ['nvfp4-config.cmake', 'nvfp4-config-version.cmake']
  configure_file(input: name + '.in', output: name, format: 'cmake@', install_dir: cmake_dir,
    configuration: {'VERSION': meson.project_version(), 'ABI_VERSION': abi_version, 'INCLUDE_DIR': include_dir})
endforeach
