#include "tests/unit/unit.h"

#include "proto/base/maps.h"
#include "proto/control/control.h"
#include "proto/image/cpu.h"
#include "proto/image/manifest.h"
#include "proto/image/recipe.h"
#include "proto/launch/pmi_wire.h"
#include "proto/network/note.h"
#include "proto/shm/ring.h"

#include <elf.h>
#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

TEST(test_manifest_survives_a_round_trip_and_no_flipped_bit_changes_it_unnoticed)
{
    struct manifest_part part = {1ULL << 40, "launch", "0123456789abcdef0123456789abcdef", 7, 0, 1, 99};
    struct manifest written = {
        .job = {.id = UINT64_MAX, .size = 1, .epoch = 2, .generation = 3, .name = "a \"é\""},
        .created = 1700000000,
        .command = "lmp",
        .arguments_checksum = "fedcba9876543210fedcba9876543210",
        .settings = {.keep = 3, .every_ms = 60000, .recovery = RECOVERY_REPLAY, .restarts_max = 4},
        .longest_commit_ms = 1500,
        .part_count = 1,
        .parts = &part,
        .copies_root = "/scratch",
        .start = UINT64_MAX,
        .files = {"/a/%41 \xff/ck", "/a/%41 \xff", {"/a/%41 \xff", "/b\0/c\n"}, UINT64_MAX, 2, 5},
    };
    char *text = manifest_format(&written);
    size_t length = strlen(text);
    for (size_t bit = 0; bit <= 8 * length; bit++) {
        struct manifest read;
        struct reason why;
        text[bit / 8] = (char)(text[bit / 8] ^ 1 << bit % 8); /* the last flips the NUL, which is not read */
        int error = manifest_parse(text, length, &read, &why);
        text[bit / 8] = (char)(text[bit / 8] ^ 1 << bit % 8);
        assert_true(error == 0 || bit < 8 * length);
        if (error < 0)
            continue;
        char *again = manifest_format(&read);
        assert_string_equal(again, text);
        free(again);
        manifest_free(&read);
    }
    free(text);
}

struct sample_image {
    struct image_header header;
    struct image_record record;
    struct image_file file;
    char path[3];
    char contents[5];
};

static const struct sample_image sample = {
    {.magic = IMAGE_MAGIC,
     .version = IMAGE_VERSION,
     .machine = EM_X86_64,
     .prologue_bytes = sizeof(sample) - sizeof(sample.header)},
    {IMAGE_FILE, FILE_WRITTEN | FILE_CONTENTS, 0, 5, sizeof(sample.file) + 8},
    {.path_bytes = 3},
    "/a",
    "text",
};

static int read_prologue(const void *bytes, size_t length, struct prologue *prologue)
{
    struct reason why;
    int fd = memfd_create("image", 0);
    assert_int_equal(pwrite(fd, bytes, length, 0), length);
    int error = prologue_read(fd, prologue, &why);
    close(fd);
    return error;
}

TEST(test_recipe_is_read_and_never_overrun)
{
    struct {
        struct sample_image head;
        struct image_record region, record;
        struct chunk chunk;
    } whole = {sample,
               {.type = IMAGE_REGION},
               {IMAGE_CHUNK, 0, 0, 5, sizeof(struct chunk)},
               {.bytes = 2 * PAGE_BYTES, 9}};
    uint64_t dice = test_seed();
    for (int round = 0; round < 20000; round++) {
        size_t length = round % 2 ? roll(&dice, sizeof(whole)) : sizeof(whole), entries = 0;
        unsigned char *bytes = memcpy(malloc(length + 1), &whole, length);
        bytes[roll(&dice, length + 1)] ^= round > 0 ? (unsigned char)roll(&dice, 256) : 0;
        struct recipe recipe;
        struct recipe_entry entry;
        int error = recipe_parse(bytes, length, &recipe, &(struct reason){""});
        for (uint64_t cursor = 0; error == 0 && recipe_next(&recipe, &cursor, &entry); entries++) {
            assert_true(entry.payload + entry.record.payload_bytes <= bytes + length);
            assert_true(entry.record.type == IMAGE_REGION || (entry.chunk.stored_bytes <= entry.chunk.bytes &&
                                                              entry.chunk.bytes <= CHUNK_BYTES_MAX));
        }
        assert_true(round > 0 || entries == 2);
        free(bytes);
    }
}

TEST(test_prologue_is_read_and_never_overrun)
{
    struct prologue prologue;
    struct prologue_entry entry;
    uint64_t cursor = 0, dice = test_seed();
    assert_int_equal(read_prologue(&sample, sizeof(sample), &prologue), 0);
    assert_true(prologue_next(&prologue, &cursor, &entry));
    assert_true(strcmp(entry.path, "/a") == 0 && memcmp(entry.bytes, "text", 5) == 0);
    assert_false(prologue_next(&prologue, &cursor, &entry));
    prologue_free(&prologue);

    for (size_t length = 0; length < sizeof(sample); length++)
        assert_int_equal(read_prologue(&sample, length, &prologue), -EBADMSG);
    for (int round = 0; round < 3000; round++) {
        struct sample_image damaged = sample;
        ((unsigned char *)&damaged.record)[roll(&dice, sample.header.prologue_bytes)] =
            (unsigned char)roll(&dice, 256);
        cursor = 0;
        if (read_prologue(&damaged, sizeof(damaged), &prologue) == 0 &&
            prologue_next(&prologue, &cursor, &entry) && entry.bytes)
            assert_true(entry.bytes + entry.record.length <= prologue.records + sample.header.prologue_bytes);
        prologue_free(&prologue);
    }
    struct sample_image nameless = sample;
    nameless.path[0] = '\0';
    assert_int_equal(read_prologue(&nameless, sizeof(nameless), &prologue), -EBADMSG);
    struct sample_image newer = sample;
    newer.header.version++;
    assert_int_equal(read_prologue(&newer, sizeof(newer), &prologue), -EPROTO);
}

TEST(test_missing_cpu_feature_is_named)
{
    struct image_cpu here = cpu_describe(), plain = {0}, with_avx2 = {.leaf7_ebx = 1 << 5};
    assert_null(cpu_missing_feature(&here, &here));
    assert_null(cpu_missing_feature(&plain, &with_avx2));
    assert_string_equal(cpu_missing_feature(&with_avx2, &plain), "AVX2");
    assert_string_equal(cpu_missing_feature(&(struct image_cpu){.leaf7_ecx = 1 << 8}, &plain), "GFNI");
    assert_string_equal(cpu_missing_feature(&(struct image_cpu){.leaf7_ecx = 1 << 9}, &plain), "VAES");
    assert_string_equal(cpu_missing_feature(&(struct image_cpu){.leaf7_edx = 1 << 23}, &plain),
                        "AVX-512 FP16");
    assert_string_equal(cpu_missing_feature(&(struct image_cpu){.others = CPU_AVX_VNNI}, &plain), "AVX-VNNI");
}

TEST(test_longest_control_message_fits_any_socket_and_a_failure_to_send_is_an_error)
{
    int ends[2];
    struct reason why;
    struct control_message message;
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    assert_int_equal(setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){1}, sizeof(int)), 0);
    control_init(&message, CONTROL_DUMP);
    memset(message.text, 'x', sizeof(message.text) - 1);
    message.text[sizeof(message.text) - 1] = '\0';
    assert_int_equal(control_send(ends[0], &message), 0);
    close(ends[0]);
    close(ends[1]);
    int unconnected = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    assert_int_equal(control_call(unconnected, &message, &why), -ENOTCONN);
    assert_non_null(strstr(why.text, "cannot write to belayd"));
    close(unconnected);
}

TEST(test_pmi_value_runs_to_the_end_of_its_line)
{
    struct pmi_line line;
    assert_true(pmi_parse((char[]){"cmd=put  key=k value= a b=c "}, &line));
    assert_string_equal(pmi_word(&line, "key"), "k");
    assert_string_equal(pmi_word(&line, "value"), " a b=c ");
    assert_string_equal(pmi_word(&line, "b"), "");
    assert_false(pmi_parse((char[]){""}, &line));
    assert_false(pmi_parse((char[]){"hello world cmd=x"}, &line));
    assert_false(pmi_parse((char[]){"cmd=x a=1 a=2 a=3 a=4 a=5 a=6 a=7 a=8"}, &line));
}

TEST(test_mapping_keeps_the_spaces_in_its_name)
{
    struct maps_line line;
    assert_true(maps_parse((char[]){"7f00-8f00 r-xs 0001a000 fe:01 42      /a b (deleted)"}, &line));
    assert_true(line.start == 0x7f00 && line.end == 0x8f00 && line.offset == 0x1a000 && line.major == 0xfe &&
                line.inode == 42);
    assert_true(line.readable && !line.writable && line.executable && line.shared);
    assert_string_equal(line.name, "/a b (deleted)");
    assert_false(maps_parse((char[]){"Anonymous: 4 kB"}, &line));
}

TEST(test_only_printable_utf8_goes_unescaped)
{
    char text[64];
    escape_text(text, sizeof(text), "é€😀\n\xc3(\xed\xa0\x80\xc2\x9b");
    assert_string_equal(text, "é€😀\\x0a\\xc3(\\xed\\xa0\\x80\\xc2\\x9b");
    escape_text(text, 6, "ééé");
    assert_string_equal(text, "é");
}

TEST(test_layout_must_cover_each_rank_once)
{
    size_t length = layout_bytes(3);
    struct layout *layout = calloc(1, length);
    *layout =
        (struct layout){.version = LAYOUT_VERSION, .driver = DRIVER_TCP, .node_count = 3, .timeout_ms = 1000};
    static const uint32_t counts[] = {2, 1, 4}, nodes[] = {0, 0, 1, 2, 2, 2, 2};
    for (uint32_t i = 0, first = 0; i < 3; first += counts[i++])
        layout->nodes[i] = (struct layout_node){{.id = i}, first, counts[i], "n"};
    struct reason why;
    assert_int_equal(layout_validate(layout, length, 7, &why), 0);
    for (uint32_t rank = 0; rank < 7; rank++)
        assert_int_equal(layout_node_of(layout, rank), nodes[rank]);
    assert_int_equal(layout_validate(layout, length, 8, &why), -EBADMSG);
    assert_int_equal(layout_validate(layout, length - 1, 7, &why), -EBADMSG);
    layout->nodes[1].first_rank++;
    assert_int_equal(layout_validate(layout, length, 7, &why), -EBADMSG);
    layout->version++;
    assert_int_equal(layout_validate(layout, length, 7, &why), -EPROTO);
    free(layout);
}

TEST(test_note_with_an_error_needs_its_whole_text)
{
    static struct note sent, read;
    note_init(&sent, NOTE_FAILED);
    note_set_error(&sent, -EIO, "why");
    assert_true(note_read(&read, &sent, NOTE_HEADER_BYTES + 4));
    assert_false(note_read(&read, &sent, NOTE_HEADER_BYTES + 3));
    sent.length = 3;
    assert_false(note_read(&read, &sent, NOTE_HEADER_BYTES + 3));
}

TEST(test_credit_is_checked_across_the_wrap_of_both_counts)
{
    uint64_t first = 0xfffffffeULL << 32 | 0xffffffc0, last = 3ULL << 32 | 0x80;
    assert_true(ring_mark_is_between(first, first, last) && ring_mark_is_between(last, first, last));
    assert_true(ring_mark_is_between(1ULL << 32 | 0x40, first, last));
    assert_false(ring_mark_is_between(4ULL << 32 | 0x40, first, last));
    assert_false(ring_mark_is_between(1ULL << 32 | 0xc0, first, last));
    assert_false(ring_mark_is_between(1ULL << 32 | 0x41, first, last));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_manifest_survives_a_round_trip_and_no_flipped_bit_changes_it_unnoticed),
        cmocka_unit_test(test_prologue_is_read_and_never_overrun),
        cmocka_unit_test(test_recipe_is_read_and_never_overrun),
        cmocka_unit_test(test_layout_must_cover_each_rank_once),
        cmocka_unit_test(test_note_with_an_error_needs_its_whole_text),
        cmocka_unit_test(test_credit_is_checked_across_the_wrap_of_both_counts),
        cmocka_unit_test(test_missing_cpu_feature_is_named),
        cmocka_unit_test(test_longest_control_message_fits_any_socket_and_a_failure_to_send_is_an_error),
        cmocka_unit_test(test_pmi_value_runs_to_the_end_of_its_line),
        cmocka_unit_test(test_mapping_keeps_the_spaces_in_its_name),
        cmocka_unit_test(test_only_printable_utf8_goes_unescaped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
