# `disk` chooses among `io_uring`, `libaio` and `posix`, so the four types share this folder.
pkg_check_modules(liburing REQUIRED IMPORTED_TARGET GLOBAL liburing>=2.2)
find_library(libaio aio REQUIRED)
weir_module(disk SOURCES types.cc uring.cc aio.cc LIBRARIES PkgConfig::liburing ${libaio})
