# Every folder here is a module.
file(GLOB listings CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(listing IN LISTS listings)
  cmake_path(GET listing PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
