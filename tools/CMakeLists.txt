add_subdirectory(weir)
add_subdirectory(mount_stack)
