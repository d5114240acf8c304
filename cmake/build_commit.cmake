# The library ridgeline_build_commit. Every build runs this file as a script, which rewrites the library's one source
# only if the commit changed.
if(NOT CMAKE_SCRIPT_MODE_FILE)
  set(commit_source ${PROJECT_BINARY_DIR}/generated/build_commit.cpp)
  add_custom_target(ridgeline_read_commit
    COMMAND ${CMAKE_COMMAND} -D OUTPUT=${commit_source} -P ${CMAKE_CURRENT_LIST_FILE}
    BYPRODUCTS ${commit_source} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMENT "Reading the commit" VERBATIM)
  ridgeline_add_layer(ridgeline_build_commit STATIC ${commit_source})
  add_dependencies(ridgeline_build_commit ridgeline_read_commit)
  return()
endif()

set(commit unknown)
if(EXISTS ${CMAKE_CURRENT_LIST_DIR}/../.git)
  execute_process(COMMAND git rev-parse --short=12 HEAD
    OUTPUT_VARIABLE head RESULT_VARIABLE failed OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT failed)
    # Writing one record must not mark the next as dirty.
    execute_process(COMMAND git --no-optional-locks status --porcelain --untracked-files=no -- . :!results :!docs
      OUTPUT_VARIABLE changes)
    set(commit ${head})
    if(changes)
      string(APPEND commit -dirty)
    endif()
  endif()
endif()

file(CONFIGURE OUTPUT ${OUTPUT} @ONLY CONTENT [[
#include "runtime/build_commit.h"

std::string_view ridgeline::build_commit() { return "@commit@"; }
]])
