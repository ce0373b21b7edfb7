lines=$(wc -l <"$1") || exit
echo "$lines lines on $NPU_VISIBLE for $NPU_ARCHS, in ${NPU_HOME:-no image}" >"$PIPELINE_OUT/count"
