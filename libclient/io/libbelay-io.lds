/* A version is frozen once released. New functions go into a new one. */
BELAY_IO_1.0 {
global:
    belay_file_adopt;
    belay_file_close;
    belay_file_counts;
    belay_file_open;
    belay_file_read_all;
    belay_file_set_view;
    belay_file_start_read_all;
    belay_file_start_write_all;
    belay_file_sync;
    belay_file_write_all;
    belay_shape_free;
    belay_shape_list;
    belay_shape_runs;
    belay_shape_strided;
    belay_shape_subarray;
local:
    *;
};
