/* From a request's headers and fields to the library's options, without a socket or a model. */
#include <string.h>

#include "server/http/access.h"
#include "server/jobs/privacy.h"
#include "server/request/body.h"
#include "server/request/order.h"
#include "support/program.h"

/* Files of one letter: a wide picture, a tall one, a film with sound, a mute one, a sound and an
 * animation. */
#define WIDE "'data:;base64,Vw=='"
#define TALL "'DATA:image/png;BASE64,VA=='"
#define FILM "'data:;base64,Rg=='"
#define MUTE "'data:;base64,TQ=='"
#define SOUND "'data:;base64,Uw=='"
#define ANIMATION "'data:;base64,QQ=='"
#define KEYFRAME(uri, more) "{'type': 'image', 'role': 'keyframe', 'uri': " uri more "}"
#define REFERENCE(type, uri) "{'type': '" type "', 'role': 'reference', 'uri': " uri "}"

static const server_settings settings = {
    .host = "192.0.2.7",
    .allowed_hosts = "video.example, [fd00::1]",
    .limits = {.pixels = INT64_C(1920) * 1088, .seconds = 15, .steps = 100}};

static df_media_file file_of(char letter)
{
    return letter == 'W'   ? (df_media_file){DF_REFERENCE_IMAGE, 400, 200}
           : letter == 'T' ? (df_media_file){DF_REFERENCE_IMAGE, 300, 400}
           : letter == 'A' ? (df_media_file){DF_REFERENCE_IMAGE, 64, 64, .is_animated = true}
           : letter == 'S' ? (df_media_file){DF_REFERENCE_AUDIO, .has_sound = true}
                           : (df_media_file){DF_REFERENCE_VIDEO, 64, 64, letter == 'F'};
}

/* The options and the inputs as "steps=3 first-frame=W", or "PARAM! MESSAGE". */
static const char *outcome_of(server_body *body, bool is_read, server_refusal *refusal)
{
    server_order order = {0};
    const char *text = "", *name;
    json_t *value;
    is_read = is_read && server_body_finish(body, refusal) &&
              server_order_read(body->fields, &settings, &order, refusal);
    for (server_input *in = order.inputs.each;
         is_read && in < order.inputs.each + order.inputs.count; in++)
        in->found = file_of(json_string_value(in->bytes)[0]);
    if (is_read && server_order_settle(&order, &settings.limits, refusal)) {
        json_object_foreach(order.options, name, value)
        {
            text = scratch_printf("%s %s=%s", text, name, json_string_value(value));
        }
        for (const server_input *in = order.inputs.each;
             in < order.inputs.each + order.inputs.count; in++)
            text = scratch_printf("%s %s=%s", text, in->option, json_string_value(in->bytes));
        for (const char *const *w = order.warnings; w < order.warnings + DF_COUNT(order.warnings);
             w++)
            text = *w ? scratch_printf("%s (%.*s)", text, (int)strcspn(*w, ","), *w) : text;
        const char *prompt = json_string_value(order.fields.at[SERVER_PROMPT].value);
        text = strcmp(prompt, "fox") == 0 ? text : scratch_printf("%s prompt=%s", text, prompt);
    } else {
        assert_int_equal(refusal->status, 400);
        text = scratch_printf(" %s! %s", refusal->param, refusal->message);
    }
    server_order_free(&order);
    server_body_free(body);
    return text + (text[0] == ' ');
}

/* `fields` go beside a prompt, and have ' for ". */
static const char *of_json(const char *fields)
{
    char *text = scratch_printf("{'prompt': 'fox'%s%s}", fields[0] ? ", " : "", fields);
    server_body body = {0};
    server_refusal refusal = {0};
    for (char *quote = text; (quote = strchr(quote, '\'')) != NULL;)
        *quote = '"';
    return outcome_of(&body, server_body_add_json(&body, text, strlen(text), &refusal), &refusal);
}

/* Parts such as "seed=1&input_reference@a.png=W". Each comes first empty, then byte by byte. */
static const char *of_form(const char *parts)
{
    server_body body = {0};
    server_refusal refusal = {0};
    bool is_read = true;
    char *rest = scratch_printf("%s", parts);
    for (char *value; is_read && (value = strsep(&rest, "&")) != NULL;) {
        char *file_name = strsep(&value, "=");
        const char *name = strsep(&file_name, "@");
        require(value, "%s has a part without =", parts);
        is_read = server_body_add_part(&body, name, file_name, 0, "", 0, &refusal);
        for (size_t i = 0; is_read && value[i]; i++)
            is_read = server_body_add_part(&body, name, file_name, i, value + i, 1, &refusal);
    }
    return outcome_of(&body, is_read, &refusal);
}

typedef const char *const example[2];

/* A refusal needs only to start as it is given. */
static void check_examples(const char *(*read)(const char *), example *examples, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *got = read(examples[i][0]), *wanted = examples[i][1];
        require(strchr(wanted, '!') ? df_starts_with(got, wanted) : strcmp(got, wanted) == 0,
                "%s\n  gives %s\n  and not %s", examples[i][0], got, wanted);
    }
}

static void sizes_come_in_each_engines_way(void **state)
{
    (void)state;
    static example examples[] = {
        {"", ""},
        {"'size': '1280x720'", "width=1280 height=704"},
        {"'size': '1920x1090'", "width=1920 height=1088"},
        {"'size': '1457x1425'", "size! 1472x1440 is over"},
        {"'extra_params': {'target': {'short_edge': 64, 'aspect_ratio': '1:1'}}",
         "width=64 height=64"},
        {"'short_edge': 1080", "width=1344 height=768 (short_edge is lowered)"},
        {"'size': '', 'width': null, 'unset': null", ""},
        {"'target': {'short_edge': 768, 'aspect_ratio': '16:9'}", "width=1344 height=768"},
        {"'target': {'short_edge': 768, 'aspect_ratio': '21:9'}", "width=1536 height=672"},
        {"'aspect_ratio': '9:16'", "width=768 height=1344"},
        {"'short_edge': 480, 'aspect_ratio': 'auto'", "width=864 height=480"},
        {"'short_edge': 96, 'input_reference': " TALL, "width=96 height=128 first-frame=T"},
        {"'width': 640, 'input_reference': " WIDE, "width=640 height=320 first-frame=W"},
        {"'height': 300, 'aspect_ratio': '4:3'", "width=384 height=288"},
        {"'width': 1344, 'height': '768', 'aspect_ratio': '16:9', 'short_edge': 768",
         "width=1344 height=768"},
        {"'size': '1536x672', 'aspect_ratio': '21:9', 'short_edge': 768", "width=1536 height=672"},
        {"'size': '1344x768', 'aspect_ratio': '4:3'",
         "aspect_ratio! aspect_ratio contradicts size"},
        {"'size': '1344x768', 'target': {'short_edge': 480}", "target.short_edge! "},
        {"'size': '64x64', 'width': 96", "width! width contradicts size"},
        {"'width': 64, 'video_params': {'width': 96}", "video_params.width! "},
        {"'size': '64X64'", "size! size must be WIDTHxHEIGHT"},
        {"'size': '0x64'", "size! "},
        {"'size': '64x64x3'", "size! "},
        {"'size': '99999x1'", "size! a side is at most"},
        {"'size': '1952x1088'", "size! 1952x1088 is over"},
        {"'aspect_ratio': '5:1'", "aspect_ratio! "},
        {"'width': 1.5", "width! width must be a whole number"},
        {"'width': true", "width! "},
        {"'target': 768", "target! target must be an object"},
        {"'target': {'edge': 768}", "target.edge! unknown field"},
    };
    check_examples(of_json, examples, DF_COUNT(examples));
}

static void lengths_and_sampling_do_too(void **state)
{
    (void)state;
    static example examples[] = {
        {"'seconds': '4'", "frames=107"},
        {"'seconds': 5, 'target': {'duration_seconds': 5.0}, 'num_frames': 121", "frames=124"},
        {"'extra_params': '{\\'duration\\': 15}', 'fps': 24.0", "frames=362"},
        {"'seconds': 5, 'extra_params': {'duration_seconds': 5.166667}", "frames=124"},
        {"'frames': 5", "frames=5"},
        {"'frames': 6", "frames=22"},
        {"'frames': 1", "frames! "},
        {"'frames': 363", "frames! frames asks for 379 frames"},
        {"'seconds': 5, 'num_frames': 22", "num_frames! num_frames contradicts seconds"},
        {"'seconds': 5, 'extra_params': {'duration': 6}", "extra_params.duration! "},
        {"'seconds': 'nan'", "seconds! "},
        {"'seconds': 1e300", "seconds! "},
        {"'seconds': -1", "seconds! "},
        {"'fps': 30", "fps! fps can only be 24"},
        {"'num_inference_steps': 50, 'seed': '9223372036854775807', 'flow_shift': 6, "
         "'extra_params': {'audio_flow_shift': 2.5}",
         "steps=50 seed=9223372036854775807 shift-video=6.0 shift-audio=2.5"},
        {"'seed': 0, 'n': 1, 'user': 'me', 'model': 'sora-2', 'negative_prompt': ''", "seed=0"},
        {"'seed': -1", "seed! "},
        {"'seed': '9223372036854775808'", "seed! "},
        {"'seed': 1e18", "seed! "},
        {"'steps': 4, 'num_inference_steps': 5", "num_inference_steps! "},
        {"'steps': 101", "steps! steps is over"},
        {"'n': 2", "n! n can only be 1"},
        {"'num_outputs_per_prompt': 2", "num_outputs_per_prompt! "},
        {"'negative_prompt': 'blur'", "negative_prompt! negative_prompt cannot be honoured"},
        {"'guidance_scale': 1", "guidance_scale! "},
        {"'start_time_seconds': 2", "start_time_seconds! "},
        {"'lora': {'path': 'x'}", "lora! "},
        {"'output_path': 'x'", "output_path! "},
        {"'prompt': 'again'", "! the body is not valid JSON: duplicate"},
        {"'user': 'a\\u0000b'", "! the body is not valid JSON"},
    };
    check_examples(of_json, examples, DF_COUNT(examples));
}

static void inputs_become_keyframes_or_references(void **state)
{
    (void)state;
    static example examples[] = {
        {"'input_reference': {'image_url': " WIDE ", 'file_id': null}", "first-frame=W"},
        {"'input_references': [" WIDE ", " TALL "]", "first-frame=W last-frame=T"},
        {"'image_reference': {'image_url': " WIDE "}, 'extra_params': {'frame_indices': [-1]}",
         "last-frame=W"},
        {"'conditions': [" KEYFRAME(WIDE, ", 'frame_index': -1") ", " KEYFRAME(
             TALL, ", 'frame_index': 0") "], 'short_edge': 96",
         "width=96 height=128 last-frame=W first-frame=T"},
        {"'task': 't2va', 'conditions': []", ""},
        {"'task': 'ref2va', 'input_reference': " WIDE ", 'short_edge': 96",
         "width=160 height=96 ref-image=W"},
        {"'input_reference': " MUTE, "ref-video=M"},
        {"'audio_reference': {'audio_url': " FILM "}, 'input_references': [" TALL "]",
         "ref-image=T ref-audio=F"},
        {"'conditions': [" REFERENCE("audio", SOUND) ", " REFERENCE("video_audio", FILM) "]",
         "ref-audio=S ref-video=F (no length is given)"},
        {"'input_reference': " ANIMATION ", 'extra_params': {'frame_index': -1}", "last-frame=A"},
        {"'video_reference': " ANIMATION, "ref-video=A"},
        {"'image_reference': " FILM, "image_reference! image_reference must be a picture"},
        {"'audio_reference': " MUTE, "audio_reference! audio_reference must be a sound"},

        {"'task': 'fl2va'", "task! the task fl2va needs media"},
        {"'task': 't2va', 'input_reference': " WIDE, "task! the task t2va takes no media"},
        {"'task': 'i2v'", "task! task must be"},
        {"'task': 'fl2va', 'input_reference': " FILM, "input_reference! "},
        {"'task': 'ref2va', 'conditions': [" KEYFRAME(WIDE, "") "]", "conditions[0]! "},
        {"'conditions': [" KEYFRAME(WIDE, "") ", " REFERENCE("image", TALL) "]", "conditions[1]! "},
        {"'conditions': [" KEYFRAME(WIDE, ", 'frame_index': 9") "]", "conditions[0]! "},
        {"'conditions': [" KEYFRAME(WIDE, ", 'start_time_seconds': 1") "]",
         "conditions[0].start_time_seconds! "},
        {"'conditions': [" KEYFRAME(WIDE, "") "], 'input_reference': " TALL, "input_reference! "},
        {"'conditions': [" KEYFRAME(WIDE, "") "], 'frame_indices': [-1]", "frame_indices! "},
        {"'conditions': [" REFERENCE("video_audio", MUTE) "]", "conditions[0]! "},
        {"'conditions': [" REFERENCE("video", WIDE) "]",
         "conditions[0]! conditions[0] must be a film"},
        {"'conditions': [" REFERENCE("text", WIDE) "]",
         "conditions[0]! conditions[0] needs a type"},
        {"'conditions': [7]", "conditions[0]! "},
        {"'input_references': [" WIDE ", " WIDE ", " WIDE "]", "input_references[2]! "},
        {"'input_references': [" WIDE ", " TALL "], 'frame_indices': [0, 0]", "frame_indices! "},
        {"'input_references': [" WIDE ", " TALL "], 'frame_indices': [0]", "frame_indices! "},
        {"'frame_indices': [0]", "frame_indices! "},
        {"'input_reference': " SOUND, "input_reference! a sound needs"},
        {"'input_reference': {'file_id': 'file-1'}", "input_reference.file_id! "},
        {"'image_reference': {'video_url': " FILM "}", "image_reference.video_url! "},
        {"'input_reference': '/etc/hostname'",
         "input_reference! input_reference must be an upload"},
        {"'input_reference': 'data:,W'", "input_reference! input_reference is not data:"},
        {"'input_reference': 'data:;base64,Vw'", "input_reference! "},
        {"'input_reference': 'data:;base64,Vw==Vw=='", "input_reference! "},
        {"'input_reference': 'data:;base64,V1dX-V1d'", "input_reference! "},
    };
    check_examples(of_json, examples, DF_COUNT(examples));
}

static void forms_hold_the_same(void **state)
{
    (void)state;
    static example examples[] = {
        {"prompt=fox&seed=7&seconds=1.5&size=", "frames=39 seed=7"},
        {"prompt=fox&target[short_edge]=64&target[aspect_ratio]=1:1", "width=64 height=64"},
        {"prompt=fox&target= {\"short_edge\": 64, \"aspect_ratio\": \"1:1\"}",
         "width=64 height=64"},
        {"input_references@a=W&input_references@a=T&prompt=fox", "first-frame=W last-frame=T"},
        {"prompt=fox&input_reference@a=W&extra_params[frame_indices][]=-1", "last-frame=W"},
        {"prompt=fox&input_references[]@a=W&input_references[]@b=T&frame_indices[]=-1&"
         "frame_indices[]=0",
         "last-frame=W first-frame=T"},
        {"prompt=fox&input_reference@=", ""},
        {"prompt={a}\r\nb\n", "prompt={a}\nb\n"},
        {"prompt@p.txt=\xef\xbb\xbfsnow\r\n\r\n", "prompt=snow"},
        {"prompt@p.txt=old\rMac\r", "prompt=old\nMac"},
        {"prompt= \n", "prompt! a prompt is needed"},
        {"seed=1", "prompt! a prompt is needed"},
        {"prompt=fox&seed=1&seed=2", "seed! seed is given twice"},
        {"prompt=fox&image_reference@a=W&image_reference@b=T", "first-frame=W last-frame=T"},
        {"prompt=fox&input_reference=\x89PNG", "input_reference! input_reference is not text"},
        {"prompt=fox&conditions[][type]=image", "conditions[][type]! "},
        {"prompt=fox&target={}&target[short_edge]=64", "target[short_edge]! "},
        {"prompt=fox&target[short_edge=64", "target[short_edge! "},
        {"prompt=fox&conditions=[{", "conditions! conditions is not valid JSON"},
    };
    check_examples(of_form, examples, DF_COUNT(examples));
}

static void what_is_too_much_is_refused(void **state)
{
    (void)state;
    enum { BYTES = 250000 };
    const char *parts = "prompt=fox", *files = "prompt=fox";
    for (int i = 0; i < 64; i++)
        parts = scratch_printf("%s&frame_indices[]=0", parts);
    for (int i = 0; i < 13; i++)
        files = scratch_printf("%s&input_references@a=W", files);
    assert_holds(of_form(parts), "at most 64 parts");
    assert_holds(of_form(files), "at most 12 files");
    char *text = scratch_new(char, BYTES + 1);
    assert_holds(of_form(scratch_printf("prompt=%s", (char *)memset(text, 'a', 65537))),
                 "at most 65536 bytes");
    for (int i = 0; i < BYTES; i++)
        text[i] = "0,"[i % 2];
    assert_holds(of_json(scratch_printf("'user': [%s0]", text)), "too many values");
}

static void only_the_servers_own_site_may_ask(void **state)
{
    (void)state;
    static const struct {
        const char *host, *origin;
        bool is_allowed;
    } cases[] = {
        {"localhost", NULL, true},
        {"LOCALHOST:9000", "http://localhost:9000", true},
        {"[::1]:8000", "http://[::1]:8000", true},
        {"192.0.2.7:8000", NULL, true},
        {"[fd00::1]", NULL, true},
        {"video.example", "https://video.example", true},
        {NULL, NULL},
        {"", NULL},
        {"[", NULL},
        {"localhost.evil.example", NULL},
        {"localhost:80@evil.example", NULL},
        {"127.0.0.1.evil.example:8000", NULL},
        {"video", NULL},
        {"[::1]x", NULL},
        {"localhost:8000", "http://localhost:3000"},
        {"localhost:8000", "http://localhost:80000"},
        {"localhost:8000", "http://127.0.0.1:8000"},
        {"localhost", "https://localhost"},
        {"localhost", "null"},
        {"localhost", ""},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        server_refusal refusal = {0};
        require(server_check_site(&settings, cases[i].host, cases[i].origin, &refusal) ==
                    cases[i].is_allowed,
                "case %zu", i);
        assert_int_equal(refusal.status, cases[i].is_allowed ? 0 : 403);
    }
}

static void messages_lose_the_servers_folders(void **state)
{
    (void)state;
    static example examples[] = {
        {"/home/Jo Doe/models/vae/a.gguf is cut", "a.gguf is cut"},
        {"my loras/b.gguf and ('/opt/x/c.gguf') differ", "b.gguf and ('c.gguf') differ"},
        {"/jobs/video_1/input-01: is 1/2 of a film / sound",
         "conditions[0]: is 1/2 of a film / sound"},
        {"no room. The work up to step 3 is saved in /jobs/x; go on", "no room"},
    };
    json_t *aliases = scratch_keep(json_pack("{s:s}", "/jobs/video_1/input-01", "conditions[0]"));
    server_hide_folder_of(aliases, "/home/Jo Doe/models/");
    server_hide_folder_of(aliases, "my loras/b.gguf:0.5");
    for (size_t i = 0; i < DF_COUNT(examples); i++) {
        const server_public_text text = server_make_public(aliases, examples[i][0]);
        assert_string_equal(text.text, examples[i][1]);
        assert_string_equal(text.alias, i == 2 ? "conditions[0]" : "");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_come_in_each_engines_way),
        cmocka_unit_test(lengths_and_sampling_do_too),
        cmocka_unit_test(inputs_become_keyframes_or_references),
        cmocka_unit_test(forms_hold_the_same),
        cmocka_unit_test(what_is_too_much_is_refused),
        cmocka_unit_test(only_the_servers_own_site_may_ask),
        cmocka_unit_test(messages_lose_the_servers_folders),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
