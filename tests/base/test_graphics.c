/* Reading the kernel's list of PCI devices, from a folder laid out like it. */
#include "base/graphics.h"
#include "support/scratch.h"

static void add_device(const char *address, const char *vendor, const char *class)
{
    make_folder(scratch_printf("pci/%s", address));
    write_text(scratch_printf("pci/%s/vendor", address), vendor);
    write_text(scratch_printf("pci/%s/class", address), class);
}

static void only_nvidias_graphics_count(void **state)
{
    (void)state;
    assert_false(df_graphics_has_nvidia_card("pci"));
    make_folder("pci");
    add_device("0000:00:02.0", "0x8086\n", "0x030000\n");
    add_device("0000:00:03.0", "0x10de\n", "0x060400\n"); /* a bridge */
    assert_false(df_graphics_has_nvidia_card("pci"));
    add_device("0000:01:00.0", "0x10de\n", "0x030200\n");
    assert_true(df_graphics_has_nvidia_card("pci"));
}

static void a_card_drives_a_display_if_a_connector_is_lit(void **state)
{
    (void)state;
    static const char *const folders[] = {"pci",
                                          "pci/0000:0a:00.0",
                                          "pci/0000:0a:00.0/drm",
                                          "pci/0000:0a:00.0/drm/card1",
                                          "pci/0000:0a:00.0/drm/card1/card1-DP-1",
                                          "pci/0000:0a:00.0/drm/card1/card1-DP-2"};
    for (size_t i = 0; i < DF_COUNT(folders); i++)
        make_folder(folders[i]);
    write_text(scratch_printf("%s/enabled", folders[4]), "disabled\n");
    assert_false(df_graphics_drives_display("pci", "0000:0A:00.0"));
    write_text(scratch_printf("%s/enabled", folders[5]), "enabled\n");
    assert_true(df_graphics_drives_display("pci", "0000:0A:00.0"));
    assert_false(df_graphics_drives_display("pci", "0000:0B:00.0"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_nvidias_graphics_count),
        cmocka_unit_test(a_card_drives_a_display_if_a_connector_is_lit),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
