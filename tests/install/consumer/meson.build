project('consumer', 'c')
executable('main', 'main.c', dependencies: dependency('nvfp4', default_options: ['tools=false']))
