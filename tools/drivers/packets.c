#include "tools/drivers/packets.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum { DRAFTS = 4, FRAME_BYTES_MAX = 1 << 28 };

/* A frame that is being put together. */
struct draft {
    uint64_t touched; /* the assembler's `packets` at this frame's last packet; 0 if unused */
    uint64_t label;   /* the frame's number as the header has it */
    int64_t time_ns;
    size_t leading; /* packets that have come, from the first on with no hole */
    bool outlived;  /* another frame has ended since this frame began */
    uint8_t *pixels;
    bool arrived[FRAME_PACKETS_MAX];
};

struct assembler {
    struct packet_layout layout;
    size_t frame_bytes, element_bytes;
    size_t payload, frame_packets; /* as the last first packet showed them; 0 before that */
    uint64_t packets;
    uint64_t last;    /* the number of the last frame given */
    bool anchored;    /* `last` belongs to the camera's present run */
    uint64_t doubted; /* the number of a whole frame that was too far from `last`, or 0 */
    struct draft drafts[DRAFTS];
};

static bool field_fits(struct header_field field, size_t header_bytes)
{
    return field.bytes >= 1 && field.bytes <= 8 && field.bytes <= header_bytes &&
           field.offset <= header_bytes - field.bytes;
}

static int check_layout(const struct packet_layout *layout, struct error *err)
{
    struct header_field frame = layout->frame, packet = layout->packet;
    if (!field_fits(frame, layout->header_bytes) || !field_fits(packet, layout->header_bytes))
        return fail_input(err, "each number needs 1 to 8 bytes, within the header's %zu",
                          layout->header_bytes);
    if (frame.offset < packet.offset + packet.bytes && packet.offset < frame.offset + frame.bytes)
        return fail_input(err, "the frame's number and the packet's overlap in the header");
    return 0;
}

struct assembler *assembler_create(const struct packet_layout *layout, size_t pixels,
                                   size_t element_bytes, uint64_t last_number, struct error *err)
{
    if (check_layout(layout, err) < 0)
        return NULL;
    if (pixels > FRAME_BYTES_MAX / element_bytes) {
        fail_input(err, "a frame may have at most %d bytes", FRAME_BYTES_MAX);
        return NULL;
    }
    size_t stride = round_up(pixels * element_bytes, CACHE_LINE);
    size_t head = round_up(sizeof(struct assembler), CACHE_LINE);
    struct assembler *assembler = buffer_alloc(1, head + DRAFTS * stride);
    if (!assembler) {
        fail_memory(err);
        return NULL;
    }
    assembler->layout = *layout;
    assembler->frame_bytes = pixels * element_bytes;
    assembler->element_bytes = element_bytes;
    assembler->last = last_number;
    for (size_t i = 0; i < DRAFTS; i++)
        assembler->drafts[i].pixels = (uint8_t *)assembler + head + i * stride;
    return assembler;
}

void assembler_free(struct assembler *assembler)
{
    free(assembler);
}

static void drop_drafts(struct assembler *assembler)
{
    for (size_t i = 0; i < DRAFTS; i++)
        assembler->drafts[i].touched = 0;
}

void assembler_forget(struct assembler *assembler)
{
    drop_drafts(assembler);
    assembler->anchored = false;
}

static uint64_t read_field(const uint8_t *header, struct header_field field, bool big_endian)
{
    uint64_t value = 0;
    for (size_t i = 0; i < field.bytes; i++)
        value = value << 8 | header[field.offset + (big_endian ? i : field.bytes - 1 - i)];
    return value;
}

/* The number nearest to the last frame's that ends in the label's bytes, and is not below 0. */
static uint64_t unwrap(const struct assembler *assembler, uint64_t label)
{
    if (assembler->layout.frame.bytes == 8)
        return label;
    uint64_t period = UINT64_C(1) << 8 * assembler->layout.frame.bytes;
    uint64_t ahead = (label - assembler->last) & (period - 1), behind = period - ahead;
    return behind < ahead && behind <= assembler->last ? assembler->last - behind
                                                       : assembler->last + ahead;
}

static bool is_just_after(uint64_t number, uint64_t earlier)
{
    return number - earlier - 1 < NEAR_FRAMES;
}

/* A first packet shows how many bytes the others carry. */
static bool has_right_size(struct assembler *assembler, uint64_t index, size_t payload)
{
    size_t total = assembler->frame_bytes;
    if (index == 0 && payload != assembler->payload && payload <= total &&
        divide_up(total, payload) <= FRAME_PACKETS_MAX) {
        drop_drafts(assembler);
        assembler->payload = payload;
        assembler->frame_packets = divide_up(total, payload);
    }
    return index < assembler->frame_packets &&
           payload == min_size(assembler->payload, total - index * assembler->payload);
}

/* A new frame takes the place of the draft that has gone longest without a packet. */
static struct draft *find_draft(struct assembler *assembler, uint64_t label, int64_t time_ns)
{
    struct draft *oldest = assembler->drafts;
    for (struct draft *draft = oldest; draft < assembler->drafts + DRAFTS; draft++) {
        if (draft->touched && draft->label == label)
            return draft;
        if (draft->touched < oldest->touched)
            oldest = draft;
    }
    oldest->label = label;
    oldest->time_ns = time_ns;
    oldest->leading = 0;
    oldest->outlived = false;
    memset(oldest->arrived, 0, assembler->frame_packets);
    return oldest;
}

static size_t leading_bytes(const struct assembler *assembler, const struct draft *draft)
{
    size_t bytes = min_size(draft->leading * assembler->payload, assembler->frame_bytes);
    return bytes - bytes % assembler->element_bytes;
}

static void swap_bytes(uint8_t *pixels, size_t bytes, size_t element_bytes)
{
#define SWAP(bits)                                              \
    for (size_t i = 0; i < bytes / sizeof(uint##bits##_t); i++) \
    ((uint##bits##_t *)pixels)[i] = __builtin_bswap##bits(((uint##bits##_t *)pixels)[i])
    if (element_bytes == 2)
        SWAP(16);
    else if (element_bytes == 4)
        SWAP(32);
    else if (element_bytes == 8)
        SWAP(64);
}

/* Drafts that linger are dropped, or a counter that wraps would fill their holes from new frames.
 */
static void retire(struct assembler *assembler, struct draft *ended)
{
    for (struct draft *draft = assembler->drafts; draft < assembler->drafts + DRAFTS; draft++) {
        if (draft == ended || draft->outlived)
            draft->touched = 0;
        draft->outlived = true;
    }
}

enum packet_news assembler_take(struct assembler *assembler, const uint8_t *packet, size_t bytes,
                                int64_t time_ns, struct camera_frame *frame)
{
    const struct packet_layout *layout = &assembler->layout;
    if (bytes <= layout->header_bytes)
        return PACKET_REFUSED;
    const size_t payload = bytes - layout->header_bytes;
    const uint64_t label = read_field(packet, layout->frame, layout->big_endian);
    const uint64_t index =
        read_field(packet, layout->packet, layout->big_endian) - layout->first_packet;
    const uint64_t number = unwrap(assembler, label);
    const bool late = assembler->anchored && assembler->last - number < NEAR_FRAMES;
    if (late || !has_right_size(assembler, index, payload))
        return PACKET_REFUSED;
    struct draft *draft = find_draft(assembler, label, time_ns);
    if (draft->arrived[index])
        return PACKET_REFUSED;
    draft->arrived[index] = true;
    draft->touched = ++assembler->packets;
    memcpy(draft->pixels + index * assembler->payload, packet + layout->header_bytes, payload);
    if (index != draft->leading)
        return PACKET_KEPT;

    const size_t before = leading_bytes(assembler, draft);
    while (draft->leading < assembler->frame_packets && draft->arrived[draft->leading])
        draft->leading++;
    *frame = (struct camera_frame){number, draft->time_ns, draft->pixels,
                                   leading_bytes(assembler, draft)};
    if (layout->big_endian)
        swap_bytes(draft->pixels + before, frame->bytes - before, assembler->element_bytes);
    const bool near = !assembler->anchored || is_just_after(number, assembler->last);
    if (draft->leading < assembler->frame_packets)
        return near ? PACKET_GREW : PACKET_KEPT;

    retire(assembler, draft);
    if (!near && !(assembler->doubted && is_just_after(number, assembler->doubted))) {
        assembler->doubted = number;
        return PACKET_KEPT;
    }
    assembler->last = number;
    assembler->anchored = true;
    assembler->doubted = 0;
    return PACKET_ENDED;
}
