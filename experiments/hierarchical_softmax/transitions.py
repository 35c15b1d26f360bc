"""The arc-standard transition system, vectorized over a batch of sentences.

Tokens are numbered from 1 across all the sentences, and 0 means no token. A transition is an action
and, for an arc, a relation ID of 1 or more. The last token on a stack is its sentence's root.
"""

import numpy as np

SHIFT, LEFT_ARC, RIGHT_ARC = ACTIONS = range(3)
CONTEXT_SIZE = 3
"""The number of stack tokens, and of buffer tokens, in the parser's features."""


class ParserStates:
    """The stack, buffer and partial tree of each sentence.

    Iteration yields `active`, the indices of the unfinished sentences, until all are finished.
    """

    def __init__(self, lengths):
        self.buffer_stops = 1 + np.cumsum(lengths)
        self.buffer_starts = self.buffer_stops - lengths
        # Each stack is padded with zeros at the bottom, so that its top tokens can always be read.
        self.stacks = np.zeros((len(lengths), CONTEXT_SIZE + max(lengths)), int)
        self.stack_sizes = np.zeros(len(lengths), int)
        self.heads = np.zeros(self.buffer_stops[-1], int)
        self.relations = np.zeros_like(self.heads)
        self.leftmost_children = np.zeros_like(self.heads)
        self.rightmost_children = np.zeros_like(self.heads)
        self.child_counts = np.zeros_like(self.heads)

    def __iter__(self):
        while True:
            is_active = (self.buffer_starts < self.buffer_stops) | (self.stack_sizes > 1)
            if not is_active.any():
                return
            yield np.flatnonzero(is_active)

    def peek_stack(self, active, depth):
        return self.stacks[active, CONTEXT_SIZE - 1 + self.stack_sizes[active] - depth]

    def peek_buffer(self, active, offset):
        tokens = self.buffer_starts[active] + offset
        return np.where(tokens < self.buffer_stops[active], tokens, 0)

    def get_valid_actions(self, active):
        """Return a mask with a row for each sentence and a column for each action."""
        can_add_arc = self.stack_sizes[active] > 1
        return np.column_stack([self.peek_buffer(active, 0) > 0, can_add_arc, can_add_arc])

    def apply_transitions(self, active, actions, relations):
        is_shift = actions == SHIFT
        self._shift_tokens(active[is_shift])
        self._add_arcs(active[~is_shift], actions[~is_shift] == LEFT_ARC, relations[~is_shift])

    def _shift_tokens(self, active):
        self.stack_sizes[active] += 1
        self._set_stack_top(active, self.buffer_starts[active])
        self.buffer_starts[active] += 1

    def _add_arcs(self, active, is_left_arc, relations):
        top = self.peek_stack(active, 0)
        second = self.peek_stack(active, 1)
        heads, children = np.where(is_left_arc, (top, second), (second, top))
        self.heads[children] = heads
        self.relations[children] = relations
        self.child_counts[heads] += 1
        # Children are attached from the nearest outward, so the latest is the outermost.
        self.leftmost_children[heads[is_left_arc]] = children[is_left_arc]
        self.rightmost_children[heads[~is_left_arc]] = children[~is_left_arc]
        self.stack_sizes[active] -= 1
        self._set_stack_top(active, heads)

    def _set_stack_top(self, active, tokens):
        self.stacks[active, CONTEXT_SIZE - 1 + self.stack_sizes[active]] = tokens


class Oracle:
    """Provides the transitions that build the gold trees, which must be projective."""

    def __init__(self, sentences, relation_ids):
        heads = [0]
        relations = [0]
        for sentence in sentences:
            offset = len(heads) - 1
            heads += [offset + word.head if word.head else 0 for word in sentence]
            relations += [relation_ids[word.relation] if word.head else 0 for word in sentence]
        self.heads = np.array(heads)
        self.relations = np.array(relations)
        self.child_counts = np.bincount(heads, minlength=len(heads))

    def select_transitions(self, states, active):
        top = states.peek_stack(active, 0)
        second = states.peek_stack(active, 1)
        # An arc pops the child from the stack, so the child must already have all its children.
        is_complete = states.child_counts[top] == self.child_counts[top]
        is_left_arc = (second > 0) & (self.heads[second] == top)
        is_right_arc = (second > 0) & (self.heads[top] == second) & is_complete
        actions = np.select([is_left_arc, is_right_arc], [LEFT_ARC, RIGHT_ARC], SHIFT)
        return actions, self.relations[np.select([is_left_arc, is_right_arc], [second, top], 0)]
