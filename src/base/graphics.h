/* What the operating system knows of the machine's graphics cards, with or without their driver. */
#ifndef DF_BASE_GRAPHICS_H
#define DF_BASE_GRAPHICS_H

#include "base/common.h"

/* The folder that the functions below take as `devices`. */
#define DF_PCI_DEVICES "/sys/bus/pci/devices"

bool df_graphics_has_nvidia_card(const char *devices);
/* Whether a screen is lit by the card at a PCI address such as "0000:01:00.0", in either case. */
bool df_graphics_drives_display(const char *devices, const char *address);
/* Whether the cards belong to a Windows host, as under WSL2. */
bool df_graphics_is_windows_hosted(void);

#endif
