# The wheel's contents. They are all that has the tag python-runtime, which pyproject.toml asks for.
native_folder = python.get_install_dir(pure: false) / '_nvfp4'

foreach package : ['nvfp4', '_nvfp4']
  install_subdir(package,
    install_dir: python.get_install_dir(pure: false),
    exclude_directories: ['__pycache__', '_loader/__pycache__', 'vllm/__pycache__'],
    install_tag: 'python-runtime')
endforeach

# With no version in its name, because a wheel cannot hold links.
shared_library('nvfp4',
  link_whole: internal_library,
  dependencies: system_deps,
  install: true,
  install_dir: native_folder,
  install_tag: 'python-runtime')

foreach name, target : {'nvfp4-tune': tune_tool, 'nvfp4-bench': bench_tool, 'launcher.abi3.so': python_launcher}
  custom_target('packaged-' + name,
    input: target,
    output: name,
    command: [find_program('cp'), '@INPUT@', '@OUTPUT@'],
    install: true,
    install_dir: native_folder,
    install_tag: 'python-runtime')
endforeach
