# Every folder here is a module.
file(GLOB listings CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(listing IN LISTS listings)
  cmake_path(GET listing PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  if(NOT name IN_LIST WEIR_WITHOUT)
    add_subdirectory(${folder})
  endif()
endforeach()
