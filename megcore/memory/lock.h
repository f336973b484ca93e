/* The one lock over mappings, grants and the list of registrations. It is never held during a wait
 * or a backend call, and no other lock is taken under it, so host functions may take it. */
#ifndef MEGCORE_MEMORY_LOCK_H_
#define MEGCORE_MEMORY_LOCK_H_

void mc_special_lock(void);
void mc_special_unlock(void);

/* For the child of a fork, with the lock held. */
void mc_grants_forget(void);
void mc_registrations_restart(void);

#endif
