/* The part of the PMI-1 interface that Open MPI's flux component loads. The names and codes are PMI's. */
#pragma once

#define PMI_SUCCESS 0
#define PMI_FAIL (-1)
#define PMI_ERR_INIT 1
#define PMI_ERR_INVALID_KEY 4
#define PMI_ERR_INVALID_VAL 6
#define PMI_ERR_INVALID_LENGTH 8

#pragma GCC visibility push(default)

int PMI_Init(int *spawned);
int PMI_Initialized(int *initialized);
int PMI_Finalize(void);
int PMI_Abort(int status, const char *message);
int PMI_Get_size(int *size);
int PMI_Get_rank(int *rank);
int PMI_Get_universe_size(int *size);
int PMI_Get_appnum(int *number);
int PMI_Get_clique_size(int *size);
int PMI_Get_clique_ranks(int *ranks, int capacity);
int PMI_Barrier(void);
int PMI_KVS_Get_my_name(char *name, int capacity);
int PMI_KVS_Get_name_length_max(int *length);
int PMI_KVS_Get_key_length_max(int *length);
int PMI_KVS_Get_value_length_max(int *length);
int PMI_KVS_Put(const char *space, const char *key, const char *value);
int PMI_KVS_Commit(const char *space);
int PMI_KVS_Get(const char *space, const char *key, char *value, int capacity);

#pragma GCC visibility pop
