package xdev.mxdev;

import selvedge.MpjDevice;

/**
 * Takes the place of MPJ Express's device for Myrinet, when selvedge.jar is first on the class path.
 * MPJ Express has no other way to add a device that survives {@code MPI.Finalize}.
 *
 * <p>It is for MPJ Express alone, and may change in any release.
 */
public final class MXDevice extends MpjDevice {
    /** MPJ Express calls it. */
    public MXDevice() {}
}
