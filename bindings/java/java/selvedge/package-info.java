/**
 * Shared memory, RDMA and TCP for Java programs.
 *
 * <p>{@link selvedge.SelvedgeSocket} and {@link selvedge.SelvedgeServerSocket} stand in for the
 * JDK's sockets, and {@link selvedge.Endpoint} is the asynchronous interface. Every class can be
 * used from any thread.
 */
package selvedge;
