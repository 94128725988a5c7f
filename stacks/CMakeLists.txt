# Copies the ready-made stacks and policies into the build tree, at the same relative path as in an installation.
file(GLOB_RECURSE stacks CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.yaml)
set(destination ${CMAKE_INSTALL_DATADIR}/weir/stacks)
foreach(stack IN LISTS stacks)
  configure_file(${stack} ${PROJECT_BINARY_DIR}/${destination}/${stack} COPYONLY)
endforeach()
install(DIRECTORY ./ DESTINATION ${destination} FILES_MATCHING PATTERN *.yaml)
