# find_package(edge) gives the targets edge::static and edge::shared.
get_filename_component(_edge_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

if(NOT TARGET edge::static)
  add_library(edge::static STATIC IMPORTED)
  set_target_properties(edge::static PROPERTIES
    IMPORTED_LOCATION "${_edge_prefix}/lib/libedge.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_edge_prefix}/include"
    INTERFACE_LINK_LIBRARIES "m;dl;pthread;-Wl,--gc-sections")

  add_library(edge::shared SHARED IMPORTED)
  set_target_properties(edge::shared PROPERTIES
    IMPORTED_LOCATION "${_edge_prefix}/lib/libedge.so"
    IMPORTED_SONAME "libedge.so"
    INTERFACE_INCLUDE_DIRECTORIES "${_edge_prefix}/include")
endif()

unset(_edge_prefix)
