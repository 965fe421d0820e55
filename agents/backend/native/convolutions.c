// A stack of convolutions, each with a bias and perhaps a ReLU. Only raw bytes are padded here.
// A tile of samples goes through all the layers while it is in cache.
#include "bytes.h"
#include "call.h"
#include "product.h"

enum { TILE = 8, MOST_LAYERS = 8, AHEAD_BYTES = 512 };
enum { FLOATS, BYTES, VARIED_BYTES };  // how `raw` the inputs are

typedef struct { float scale, down, across, colours; } View;

typedef struct {
    int height, width, channels;  // of the input
    int filters, kernel_height, kernel_width, stride_y, stride_x, relu;
    int out_height, out_width, positions, taps, in_size, out_size, offset;  // the last, into a share's gradients
    const float *kernel, *bias;
    float *outputs, *flipped;  // for the whole batch, if kept; the kernel as [y][filter][x, channel]
    int *patches, *taps_at, *kernel_rows, *output_rows, *flipped_rows, *filters_at;  // offsets, for Product
} Layer;

typedef struct {
    int batch, depth, raw, keep, shares, height, width, gradient_size;  // the sides are the inputs', before padding
    const void *inputs;  // floats as [y][x][channel], or if `raw`, bytes as [channel][y][x]
    const uint8_t *mean;  // [y][x]; the layers see (byte - mean) * scale
    const View *views;  // one for each sample of VARIED_BYTES, or else one for all
    const float *upstream;
    float *share_gradients, *input_gradient;
    Layer layers[MOST_LAYERS];
} Stack;

// Plan: batch, layers, raw, keep, shares, the input's height, width and channels, the rows and columns of zeros
// around it, then six numbers a layer.
// Inputs: observations, mean, views, then each layer's kernel and bias.
static Stack read_stack(const Call *call, void **outputs) {
    static Scratch tables[MOST_LAYERS][6];
    const int64_t *plan = call->plan, *shape = plan + 10;
    Stack s = {plan[0], plan[1], plan[2], plan[3], plan[4], plan[5], plan[6], .inputs = call->inputs[0]};
    s.mean = call->inputs[1], s.views = call->inputs[2];
    int height = s.height + plan[8], width = s.width + plan[9], channels = plan[7];
    for (int i = 0; i < s.depth; i++, shape += 6) {
        Layer l = {height, width, channels, shape[0], shape[1], shape[2], shape[3], shape[4], shape[5],
                   .kernel = call->inputs[3 + 2 * i], .bias = call->inputs[4 + 2 * i], .outputs = outputs[i]};
        l.out_height = (height - l.kernel_height) / l.stride_y + 1;
        l.out_width = (width - l.kernel_width) / l.stride_x + 1;
        l.positions = l.out_height * l.out_width, l.taps = l.kernel_height * l.kernel_width * channels;
        l.in_size = height * width * channels, l.out_size = l.positions * l.filters;
        l.offset = s.gradient_size, s.gradient_size += (l.taps + 1) * l.filters;

        const bool planar = s.raw && i == 0;
        const int pixel = planar ? 1 : channels, plane = planar ? height * width : 1;
        int *patch = l.patches = room(tables[i], TILE * l.positions), *tap = l.taps_at = room(tables[i] + 1, l.taps);
        for (int sample = 0; sample < TILE; sample++)
            for (int y = 0; y < l.out_height; y++)
                for (int x = 0; x < l.out_width; x++)
                    *patch++ = sample * l.in_size + (y * l.stride_y * width + x * l.stride_x) * pixel;
        for (int y = 0; y < l.kernel_height; y++)
            for (int x = 0; x < l.kernel_width; x++)
                for (int c = 0; c < channels; c++) *tap++ = (y * width + x) * pixel + c * plane;
        l.kernel_rows = multiples(tables[i] + 2, l.taps, l.filters);
        l.output_rows = multiples(tables[i] + 3, TILE * l.positions, l.filters);
        l.flipped_rows = multiples(tables[i] + 4, l.filters, l.kernel_width * channels);
        l.filters_at = multiples(tables[i] + 5, l.filters, 1);
        s.layers[i] = l;
        height = l.out_height, width = l.out_width, channels = l.filters;
    }
    return s;
}

// The patches that a layer must visit, and where their outputs go.
typedef struct { const float *values; const int *patches, *output_rows; int count; } Visits;

// One stack of bytes as floats. Less its background, most of a frame is often 0, and those patches are left out.
static Visits decode(const Stack *s, int sample) {
    static _Thread_local Scratch scratch[5];
    const Layer l = s->layers[0];
    const int area = l.height * l.width, given = s->height * s->width;
    const uint8_t *bytes = (const uint8_t *)s->inputs + (size_t)sample * l.channels * given, *mean = s->mean;
    const View view = s->views[s->raw == VARIED_BYTES ? sample : 0];
    if (view.down || view.across || area > given) {
        uint8_t *moved = room(scratch + 4, pieces(l.in_size + area, 4));
        uint8_t *corner = moved + (l.height - s->height) / 2 * l.width + (l.width - s->width) / 2;
        if (area > given) memset(moved, 0, l.in_size + area);
        for (int c = 0; c <= l.channels; c++) {  // the mean moves too, so that the background still cancels
            const uint8_t *plane = c < l.channels ? bytes + c * given : mean;
            if (view.colours == 1) shift(corner + c * area, l.width, plane, s->height, s->width, view.down, view.across);
            else shift_colours(corner + c * area, plane, s->height, s->width, view.down, view.across, view.colours);
        }
        bytes = moved, mean = moved + l.in_size;
    }
    float *values = room(scratch, l.in_size);
    uint8_t *differs = room(scratch + 1, l.width / 4 + 1);
    int *patches = room(scratch + 2, l.positions), *output_rows = room(scratch + 3, l.positions);
    int count = 0, decoded = 0;
    for (int y = 0; y < l.out_height; y++) {
        const int start = y * l.stride_y * l.width, stop = start + l.kernel_height * l.width;
        for (int c = 0; c < l.channels; c++) fetch(bytes + c * area + stop + AHEAD_BYTES, l.stride_y * l.width);
        mark_columns(differs, bytes + start, mean + start, l.channels, area, l.kernel_height, l.width);
        if (!any(differs, l.width)) continue;
        for (int x = 0, position = y * l.out_width; x < l.out_width; x++, position++) {
            patches[count] = l.patches[position], output_rows[count] = l.output_rows[position];
            count += any(differs + x * l.stride_x, l.kernel_width);
        }
        const int from = decoded > start ? decoded : start;
        for (int c = 0; c < l.channels; c++)
            centre(values + c * area + from, bytes + c * area + from, mean + from, view.scale, stop - from);
        decoded = stop;
    }
    return (Visits){values, patches, output_rows, count};
}

static void convolve(const Layer *l, Visits v, float *outputs) {
    multiply(&(Product){v.count, l->filters, l->taps, v.values, l->kernel, l->bias, outputs,
                        v.patches, l->taps_at, l->kernel_rows, v.output_rows, .relu = l->relu});
}

// What a patch of zeros gives, at every position.
static void fill_with_bias(const Layer *l, float *outputs) {
    for (int n = 0; n < l->filters; n++) outputs[n] = l->relu && l->bias[n] < 0 ? 0 : l->bias[n];
    for (int done = l->filters; done < l->out_size; done *= 2)
        memcpy(outputs + done, outputs, sizeof(float) * least(done, l->out_size - done));
}

static void forward_tile(const void *work, int tile) {
    static _Thread_local Scratch between[2];
    const Stack *s = work;
    const int first = tile * TILE, samples = least(TILE, s->batch - first);
    const float *x = s->raw ? NULL : (const float *)s->inputs + (size_t)first * s->layers[0].in_size;
    for (int i = 0; i < s->depth; i++) {
        const Layer *l = s->layers + i;
        const bool kept = s->keep || i == s->depth - 1;
        float *y = kept ? l->outputs + (size_t)first * l->out_size : room(between + i % 2, TILE * l->out_size);
        for (int sample = 0; sample < samples; sample += x ? samples : 1) {
            if (!x) fill_with_bias(l, y + sample * l->out_size);
            Visits all = {x, l->patches, l->output_rows, samples * l->positions};
            convolve(l, x ? all : decode(s, first + sample), y + sample * l->out_size);
        }
        x = y;
    }
}

// Outputs: each layer's. Without `keep`, all but the last are empty.
EXPORT void convolutions(const Call *call) {
    const Stack s = read_stack(call, call->outputs);
    call->parallel(forward_tile, &s, pieces(s.batch, TILE));
}

// Takes the gradient back through the ReLU, and adds it to that of the bias.
static void gate(const Layer *l, int rows, const float *from, const float *outputs, float *to, float *bias_gradient) {
    const int filters = l->filters, size = rows * filters, relu = l->relu;
    int n = 0;
    for (; n + LANES <= filters; n += LANES) {
        Vector sum = {0};
        for (int i = n; i < size; i += filters) {
            Vector gradient = AT(from + i);
            if (relu) gradient = (Vector)((Mask)gradient & (AT(outputs + i) > 0));
            AT(to + i) = gradient, sum += gradient;
        }
        AT(bias_gradient + n) += sum;
    }
    for (; n < filters; n++)
        for (int i = n; i < size; i += filters) bias_gradient[n] += to[i] = !relu || outputs[i] > 0 ? from[i] : 0;
}

static void backward_tile(const Stack *s, int first, int samples, float *gradients) {
    static _Thread_local Scratch between[MOST_LAYERS];
    const float *upstream = s->upstream + (size_t)first * s->layers[s->depth - 1].out_size;
    for (int i = s->depth - 1; i >= 0; i--) {
        const Layer *l = s->layers + i;
        const int rows = samples * l->positions, run = l->kernel_width * l->channels;
        float *dy = room(between + i, TILE * l->out_size), *dw = gradients + l->offset;
        gate(l, rows, upstream, l->outputs + (size_t)first * l->out_size, dy, dw + l->taps * l->filters);

        const float *x = i ? l[-1].outputs : s->raw ? NULL : s->inputs;
        for (int sample = 0; sample < samples; sample += x ? samples : 1) {
            Visits v = x ? (Visits){x + (size_t)first * l->in_size, l->patches, l->output_rows, rows}
                         : decode(s, first + sample);
            multiply(&(Product){l->taps, l->filters, v.count, v.values, dy + sample * l->out_size, NULL, dw,
                                l->taps_at, v.patches, v.output_rows, l->kernel_rows, .add_to_c = true});
        }
        if (!l->flipped) return;

        float *dx = i ? room(between + i - 1, TILE * l->in_size) : s->input_gradient + (size_t)first * l->in_size;
        memset(dx, 0, sizeof(float) * samples * l->in_size);
        for (int y = 0; y < l->kernel_height; y++)
            multiply(&(Product){rows, run, l->filters, dy, l->flipped + y * l->filters * run, NULL,
                                dx + y * l->width * l->channels, l->output_rows, l->filters_at, l->flipped_rows,
                                l->patches, .add_to_c = true});
        upstream = dx;
    }
}

static void backward_share(const void *work, int share) {
    const Stack *s = work;
    const int stop = (int64_t)s->batch * (share + 1) / s->shares;
    float *gradients = memset(s->share_gradients + (size_t)share * s->gradient_size, 0, sizeof(float) * s->gradient_size);
    for (int first = (int64_t)s->batch * share / s->shares; first < stop; first += TILE)
        backward_tile(s, first, least(TILE, stop - first), gradients);
}

// Further inputs: each layer's kept outputs, and the gradient of the last. `keep` now asks for the input's gradient.
// Outputs: the gradients of the input, and of each kernel and bias.
EXPORT void convolution_gradients(const Call *call) {
    static Scratch flipped[MOST_LAYERS], shares;
    const int depth = call->plan[1];
    Stack s = read_stack(call, call->inputs + 3 + 2 * depth);
    s.upstream = call->inputs[3 + 3 * depth], s.input_gradient = call->outputs[0];
    s.share_gradients = room(&shares, (size_t)s.shares * s.gradient_size);
    for (int i = !s.keep; i < depth; i++) {
        Layer *l = s.layers + i;
        const int run = l->kernel_width * l->channels, filters = l->filters;
        float *to = l->flipped = room(flipped + i, l->taps * filters);
        for (int y = 0; y < l->kernel_height; y++)
            for (int n = 0; n < filters; n++)
                for (int x = 0; x < run; x++) *to++ = l->kernel[(y * run + x) * filters + n];
    }
    call->parallel(backward_share, &s, s.shares);

    float *sums = s.share_gradients;  // in a fixed order, so that a seed repeats bit for bit
    for (int share = 1; share < s.shares; share++)
        for (int i = 0; i < s.gradient_size; i++) sums[i] += sums[(size_t)share * s.gradient_size + i];
    for (int i = 0; i < depth; i++) {
        const Layer *l = s.layers + i;
        memcpy(call->outputs[1 + 2 * i], sums + l->offset, sizeof(float) * l->taps * l->filters);
        memcpy(call->outputs[2 + 2 * i], sums + l->offset + l->taps * l->filters, sizeof(float) * l->filters);
    }
}
