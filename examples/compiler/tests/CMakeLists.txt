add_executable(lower_test lower_test.cc)
target_link_libraries(lower_test PRIVATE loom)
add_test(NAME lower COMMAND lower_test)

# The models are looked up when the tests run, so the build does not wait for them.
foreach(model DOWNLOAD_CLASSIFIER DOWNLOAD_DETECTOR STEP_MODELS)
  string(TOLOWER ${model} name)
  add_test(NAME ${name} COMMAND sh -c "$<TARGET_FILE:loomopt> \"$PIPELINE_${model}/layers.txt\"")
endforeach()

add_test(NAME python COMMAND python ${CMAKE_CURRENT_SOURCE_DIR}/wheel_test.py)
