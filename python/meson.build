# The wheel's contents. They are all that has the tag python-runtime, which pyproject.toml asks for.
python = import('python').find_installation()
native_folder = python.get_install_dir(pure: false) / '_nvfp4'

foreach package : ['nvfp4', '_nvfp4']
  install_subdir(package,
    install_dir: python.get_install_dir(pure: false),
    exclude_directories: ['__pycache__'],
    install_tag: 'python-runtime')
endforeach

# With no version in its name, because a wheel cannot hold links.
shared_library('nvfp4',
  link_whole: internal_library,
  dependencies: system_deps,
  install: true,
  install_dir: native_folder,
  install_tag: 'python-runtime')

foreach tool : [tune_tool, bench_tool]
  custom_target('packaged-' + tool.name(),
    input: tool,
    output: tool.name(),
    command: [find_program('cp'), '@INPUT@', '@OUTPUT@'],
    install: true,
    install_dir: native_folder,
    install_tag: 'python-runtime')
endforeach
