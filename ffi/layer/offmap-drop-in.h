/* Makes one of GCC's own libgomp plugins use offmap, with no edit to its source.  MIT OR Apache-2.0.
 *
 *     cc -include offmap-drop-in.h ... plugin-nvptx.c -loffmap-drop-in
 *
 * This header renames the plugin's entry points.  The library defines them again under their usual
 * names, and calls the renamed ones to load images and launch kernels.  docs/plugin-authors.md has
 * the whole command.
 *
 * It includes nothing, because the plugin's source chooses its feature macros after this point.
 */
#ifndef OFFMAP_DROP_IN_H
#define OFFMAP_DROP_IN_H

#define GOMP_OFFLOAD_version offmap_stock_version
#define GOMP_OFFLOAD_get_num_devices offmap_stock_get_num_devices
#define GOMP_OFFLOAD_init_device offmap_stock_init_device
#define GOMP_OFFLOAD_fini_device offmap_stock_fini_device
#define GOMP_OFFLOAD_load_image offmap_stock_load_image
#define GOMP_OFFLOAD_unload_image offmap_stock_unload_image
#define GOMP_OFFLOAD_alloc offmap_stock_alloc
#define GOMP_OFFLOAD_free offmap_stock_free
#define GOMP_OFFLOAD_host2dev offmap_stock_host2dev
#define GOMP_OFFLOAD_dev2host offmap_stock_dev2host
#define GOMP_OFFLOAD_dev2dev offmap_stock_dev2dev
#define GOMP_OFFLOAD_run offmap_stock_run
#define GOMP_OFFLOAD_async_run offmap_stock_async_run
#define GOMP_OFFLOAD_openacc_exec offmap_stock_openacc_exec
#define GOMP_OFFLOAD_openacc_async_exec offmap_stock_openacc_async_exec
#define GOMP_OFFLOAD_openacc_create_thread_data offmap_stock_openacc_create_thread_data
#define GOMP_OFFLOAD_openacc_get_property offmap_stock_openacc_get_property
#define GOMP_OFFLOAD_openacc_async_construct offmap_stock_openacc_async_construct
#define GOMP_OFFLOAD_openacc_async_destruct offmap_stock_openacc_async_destruct
#define GOMP_OFFLOAD_openacc_async_test offmap_stock_openacc_async_test
#define GOMP_OFFLOAD_openacc_async_synchronize offmap_stock_openacc_async_synchronize
#define GOMP_OFFLOAD_openacc_async_serialize offmap_stock_openacc_async_serialize
#define GOMP_OFFLOAD_openacc_async_queue_callback offmap_stock_openacc_async_queue_callback
#define GOMP_OFFLOAD_openacc_async_host2dev offmap_stock_openacc_async_host2dev
#define GOMP_OFFLOAD_openacc_async_dev2host offmap_stock_openacc_async_dev2host
#define GOMP_OFFLOAD_openacc_async_dev2dev offmap_stock_openacc_async_dev2dev
#define GOMP_OFFLOAD_openacc_cuda_get_stream offmap_stock_openacc_cuda_get_stream
#define GOMP_OFFLOAD_openacc_cuda_set_stream offmap_stock_openacc_cuda_set_stream

#endif
