/* A doubly linked list whose links live inside its items. Zeroed, it is empty. */
#pragma once

#include <stddef.h>

typedef struct mc_link {
  struct mc_link* next;     /* null at the end */
  struct mc_link* previous; /* the first one's leads to the last, so a list takes one word */
} mc_link;

typedef struct {
  mc_link* first;
} mc_list;

static inline void* mc_container(const void* member, size_t offset) {
  return member != NULL ? (char*)member - offset : NULL;
}

/* The struct around a member. Null gives null. */
#define MC_CONTAINER(pointer, type, member) ((type*)mc_container(pointer, offsetof(type, member)))

static inline mc_link* mc_list_last(const mc_list* list) {
  return list->first != NULL ? list->first->previous : NULL;
}

static inline void mc_list_prepend(mc_list* list, mc_link* added) {
  mc_link* first = list->first;
  *added = (mc_link){first, first != NULL ? first->previous : added};
  if (first != NULL) first->previous = added;
  list->first = added;
}

/* At the front if `before` is null. */
static inline void mc_list_insert(mc_list* list, mc_link* before, mc_link* added) {
  if (before == NULL) {
    mc_list_prepend(list, added);
    return;
  }
  *added = (mc_link){before->next, before};
  (before->next != NULL ? before->next : list->first)->previous = added;
  before->next = added;
}

static inline void mc_list_append(mc_list* list, mc_link* added) {
  mc_list_insert(list, mc_list_last(list), added);
}

/* Moves all of `added` to the end. */
static inline void mc_list_join(mc_list* list, mc_list* added) {
  if (list->first == NULL) {
    *list = *added;
  } else if (added->first != NULL) {
    mc_link* last = list->first->previous;
    list->first->previous = added->first->previous;
    added->first->previous = last;
    last->next = added->first;
  }
  added->first = NULL;
}

/* Removes and returns all that comes before `kept`, which is null for the end. */
static inline mc_list mc_list_cut(mc_list* list, mc_link* kept) {
  const mc_list front = {list->first != kept ? list->first : NULL};
  if (front.first != NULL && kept != NULL) {
    mc_link* last = kept->previous;
    kept->previous = front.first->previous;
    front.first->previous = last;
    last->next = NULL;
  }
  list->first = kept;
  return front;
}

/* Leaves the link itself as it is, so a loop can go on from it. */
static inline void mc_list_remove(mc_list* list, const mc_link* link) {
  if (link == list->first) {
    list->first = link->next;
    if (link->next != NULL) link->next->previous = link->previous;
  } else {
    link->previous->next = link->next;
    (link->next != NULL ? link->next : list->first)->previous = link->previous;
  }
}

/* Removes the first, if there is one. */
static inline mc_link* mc_list_pop(mc_list* list) {
  mc_link* first = list->first;
  if (first != NULL) mc_list_remove(list, first);
  return first;
}
